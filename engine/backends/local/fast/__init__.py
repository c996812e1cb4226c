"""The fast paths, which compute what prompts and options share only once.

All of attention's keys lie in one pool, with a slot for each token (`pool`). A text is a list of
slots, so texts that begin alike share theirs, and the prefix cache is a tree of the slots that are
kept. A batch computes only the tokens that the pool lacks (`reading`), and replies are written into
it a token at a time (`continuous`). Both run the model through `packed`, which stands in for its
attention (`parts`). Each path has its own pool, so keys of two precisions never meet.
"""
