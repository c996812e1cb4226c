"""One line that says how a run's numbers were made, for a paper's appendix."""

from probedeck.store.cache import digest
from probedeck.store.run import RunFolder, RunState


def signature(run: RunFolder, state: RunState) -> str:
    spec, model = run.spec, state.model
    settings, selection = spec["settings"], spec.get("selection", {})
    generates = spec["kind"] == "run" and settings["mode"] == "generate"
    template = spec.get("template") and f"{spec['template']}@{digest(spec['template_text'])[:6]}"
    revision = (model.get("revision") or "")[:12] or model.get("served")
    where = selection.get("where", {})
    parts = {
        "study": spec["study"]
        + (f"@{digest(spec['source']['text'])[:6]}" if "source" in spec else ""),
        "template": template,
        "versions-tried": spec.get("versions_tried"),
        "where": ";".join(f"{name}={','.join(values)}" for name, values in where.items()) or None,
        "n": state.items,
        "model": settings["model"] + (f"@{revision}" if revision else ""),
        "imported": spec.get("file"),
        "mode": settings["mode"] if spec["kind"] != "finetune" else None,
        **{name: model.get(name) for name in ("endpoint", "dtype", "device", "path", "kernel")},
        "batch": model.get("batch_size"),
        "chat": model.get("chat_template"),
        "bos": model.get("adds_bos"),
        "tokens": settings["max_new_tokens"] if generates else None,
        "temperature": settings["temperature"] if generates else None,
        "repeats": settings["repeats"] if generates and settings["repeats"] > 1 else None,
        **model.get("adapted", {}),
        "seed": settings.get("seed"),
        **{name: value for name, value in spec.get("recipe", {}).items() if value},
        **({"epochs": None} if spec.get("recipe", {}).get("max_steps") else {}),
        "rules": digest((run.table("readings").after() or [spec])[-1]["rules"])[:6],
        **{name: model.get(name) for name in ("transformers", "torch", "openai", "ai21")},
        "probedeck": spec["probedeck"],
    }
    return "|".join(f"{name}:{value}" for name, value in parts.items() if value is not None)
