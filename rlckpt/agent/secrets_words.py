"""The words by which `secrets` knows harmless text."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


NAMING_WORDS = _words("""
    action activation agent aggregator algo algorithm arch architecture asset backend by callback
    catalog class cls column compile dataset device difficulty dir dist distribution domain dtype
    encoder env environment estimator exchange feature file filename filter folder format framework
    game indicator init initializer input kind label layout level location loss map mapping method
    metric mixer mode model module name network norm obs observation opponent optimizer output path
    player policies policy pref prefix preprocessor project reward robot role scenario schedule
    scheme space split stage strategy style suffix suite symbol task team terrain ticker timeframe
    tokenizer track train type unit variant version world
""")
"""A key that ends in one of these holds a name: `fcnet_activation`, `layout_name`."""

SUFFIXES = _words("id ids fn list")
"""The word before one of these decides: `env_id` holds a name, and `client_id` may not."""

COMMON_WORDS = NAMING_WORDS | _words("""
    actor adam all and ansi array async attention auto average base best big black blue both box
    buffer cnn complete continuous conv cpu critic cuda custom debug default dense deterministic
    dict disabled discrete down easy elu enabled end episode error eval evaluation expert false fast
    first fixed flat float full gaussian gelu global gpu gray green grid gru hard heuristic high
    huber human image independent info int large last leaky learned learner learning left linear
    local log long low lstm main manual mask max mean medium min mini mlp mse multi new no none
    normal off old on only pixel ppo prod production random raw red relu replay rgb right rnn
    sampler selu sequential shaped shared short sigmoid silu simple single slow small softmax sparse
    standard start state static std step stochastic sum swish sync tanh target test tf timestep tiny
    torch training true truncate uint uniform up valid validation value vector warn warning white
    wis yellow yes zero
""")
"""Text made of these alone is harmless under any key that does not say it holds a secret."""
