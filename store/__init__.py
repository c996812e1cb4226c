"""Runs, records, corrections and the response cache, as append-only TinyDB databases.

    store.json              {"format": 2}
    engine.{lock,json,log}  the supervisor's lock, address and log
    runs.lock               held while runs are created or deleted
    corrections.jsonl       every correction, under a digest of its prompt and output
    cache/DIGEST.jsonl      one model's responses under one set of settings
    drafts/                 templates being edited, and what remains of deleted tries
    runs/ID/
      run.json              the RunSpec, with the study's text
      state.json            status, counts, warnings, spending, facts about the model
      name.json, note.json, experiments.json
      execution.json        device, batch size and price, if a resume changed them
      items.jsonl           the items in order, or a finetune's examples
      records.jsonl         each item with its response and first reading
      turns.jsonl           the earlier turns of conversations
      readings.jsonl        re-extractions
      opinions.jsonl        a second reader's decisions
      overrides.jsonl       corrections that came with an import, a bundle or an older store
      history.jsonl, tests.jsonl, probes.jsonl, best/, last/, checkpoints/     finetunes only

Each .jsonl file is synced after each batch. A half-written last line is ignored, and later moved
to a .torn file. Other damage is reported by file and line, and left alone.
"""
