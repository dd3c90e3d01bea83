"""What is timed. Commands are shell: `$IN` is the input, which `inputs.py` makes by its name."""

from typing import NamedTuple


class Row(NamedTuple):
    work: str
    command: str
    """The arguments of `rlckpt`."""
    call: str
    """The same job through the Python API."""
    cases: dict[str, "Peer"]
    """By input."""
    rewrites_input: bool = False


class Peer(NamedTuple):
    name: str
    command: str


UNPICKLE = Peer("unpickling", "$RAY_2_5 $PEERS unpickle $IN")
REPICKLE = Peer("repickling", "$RAY_2_5 $PEERS repickle $IN out")
REPICKLE_TRIALS = Peer("repickling", "$RAY_2_9 $PEERS repickle $IN out")
REPICKLE_STEPS = Peer("repickling", "$RAY_2_40 $PEERS repickle $IN out")
MSGPACK = Peer("to msgpack", "$RAY_2_5 $PEERS to_msgpack $IN out")
ANALYSE = Peer("`ExperimentAnalysis`", "$RAY_2_9 $PEERS analyse $IN")
BARE = Peer("bare calls", "$RAY_2_5 $PEERS act $IN/old && $RAY_2_61 $PEERS prove $IN/new")
SCAN = Peer("picklescan", "$PYTHON -m picklescan -p $IN || test $? -le 2")
PYUPGRADE = Peer("pyupgrade", "$PYTHON -m pyupgrade --py310-plus $IN/*/*.py || test $? = 1")
DOWNLOAD = Peer("downloading", "$PYTHON $PEERS download $IN out")
COPY = Peer("copying", "cp -r $IN out && sync")
UNPACK = Peer("`tar`", "mkdir out && tar xzf $IN/agent.tar.gz -C out && sync")

SMALL, LARGE = "ppo-256", "ppo-2048"
LEAGUES = {"league-3": REPICKLE, "league-200": REPICKLE}


def _both(peer):
    return {SMALL: peer, LARGE: peer}


def _migrate(work, options, keywords, cases, function="migrate"):
    """`migrate` to Ray 2.61, with further options."""
    command = f"migrate $IN --to 2.61 -o out {options}"
    call = f"assert rlckpt.{function}(IN, to='2.61', output='out', {keywords}).succeeded"
    return Row(work, command, call, cases)


def _check(work, options, keywords, cases):
    """Exit code 1 is a verdict."""
    command = f"check $IN --to 2.61 {options} || test $? = 1"
    return Row(work, command, f"assert rlckpt.check(IN, to='2.61', {keywords}).checkpoints", cases)


def _export(ending, cases):
    file = f"out/policy.{ending}"
    call = f"rlckpt.export(IN, '{file}')"
    return Row(f"`export` to .{ending}", f"export $IN -o {file}", call, cases)


ROWS = [
    Row("`inspect`", "inspect $IN", "rlckpt.inspect(IN)", _both(UNPICKLE)),
    Row(
        "`inspect` a store",
        "inspect $IN",
        "rlckpt.inspect_trials(IN)",
        {"store-10": SCAN, "store-1000": SCAN},
    ),
    Row("`diff`", "diff $IN 2.61", "rlckpt.diff(IN, '2.61')", _both(UNPICKLE)),
    _migrate(
        "`migrate`",
        "",
        "",
        {SMALL: MSGPACK, LARGE: REPICKLE, "league-200": REPICKLE, "weights-2": COPY}
        | {"policies-1000": REPICKLE, "replay-1000000": REPICKLE_STEPS}
        | {"early_replay-1000000": COPY},
    ),
    Row(
        "`migrate` a store",
        "migrate $IN --to 2.61 -o out || test $? = 1",  # Some stop for a loss.
        "assert rlckpt.migrate_tree(IN, to='2.61', output='out').checkpoints",
        {"store-10": COPY, "store-1000": COPY},
    ),
    Row(
        "`migrate` an archive",
        "migrate $IN/agent.tar.gz --to 2.61 -o out",
        "assert rlckpt.migrate(IN + '/agent.tar.gz', to='2.61', output='out').succeeded",
        {"archive-256": UNPACK, "archive-2048": UNPACK},
    ),
    _migrate("`--stack new`", "--stack new", "stack='new'", _both(REPICKLE) | LEAGUES),
    _migrate(
        "`--stack new`, carried",
        "--stack new",
        "stack='new'",
        {"custom-256": REPICKLE, "custom-2000000": REPICKLE},
    ),
    _migrate(
        "`--keep-policy`",
        "--keep-policy champion --accept policy_mapping_fn",
        "keep_policies=['champion'], accept=['policy_mapping_fn']",
        LEAGUES,
    ),
    _migrate("`--drop-policy`", "--drop-policy rival_2", "drop_policies=['rival_2']", LEAGUES),
    _migrate(
        "`--rename-policy`",
        "--rename-policy champion=main",
        "rename_policies={'champion': 'main'}",
        LEAGUES,
    ),
    _migrate(
        "`--add-policy`",
        "--add-policy veteran=$IN:champion",
        "add_policies={'veteran': IN + ':champion'}",
        LEAGUES,
    ),
    _migrate(
        "`--strip`",
        "--strip optimizer --strip replay-buffer",
        "strip=['optimizer', 'replay-buffer']",
        _both(REPICKLE) | {"replay-1000000": REPICKLE_STEPS},
    ),
    _migrate(
        "`--algorithm`",
        "--algorithm PPO",
        "algorithm='PPO'",
        {"a2c-256": REPICKLE, "a2c-2048": REPICKLE},
    ),
    Row(
        "`port`",
        "port $IN --from 2.9 --to 2.61 --write || test $? = 1",
        "assert rlckpt.port(IN, from_release='2.9', to='2.61', write=True).diffs",
        {"sources-40": PYUPGRADE, "sources-1000": PYUPGRADE},
        rewrites_input=True,
    ),
    _check(
        "`check`",
        "",
        "",
        {"store-10": SCAN, "store-1000": SCAN, "store-10000": SCAN, "bucket-50": DOWNLOAD},
    ),
    _check(
        "`check --source`",
        "--source $FIXTURES",
        "source=os.environ['FIXTURES']",
        {"store-10": SCAN, "store-1000": SCAN},
    ),
    _export("py", _both(UNPICKLE)),
    _export("onnx", _both(UNPICKLE)),
    _export("safetensors", _both(UNPICKLE) | {"weights-2": COPY}),
    Row(
        "`verify`",
        "verify $IN/new --against $IN/old --trust",
        "assert rlckpt.verify(IN + '/new', against=IN + '/old', trust=True).complete",
        {"pair-256": BARE, "pair-2048": BARE},
    ),
    Row(
        "`inspect` an experiment",
        "inspect $IN",
        "assert rlckpt.inspect_trials(IN).trials",
        {"experiment-5": ANALYSE, "experiment-500": ANALYSE},
    ),
    Row(
        "`inspect --pick`",
        "inspect $IN --pick max:episode_reward_mean",
        "rlckpt.inspect(rlckpt.pick(IN, 'max:episode_reward_mean'))",
        {"experiment-5": ANALYSE, "experiment-500": ANALYSE},
    ),
    _migrate(
        "`migrate` an experiment",
        "",
        "",
        {"experiment-5": REPICKLE_TRIALS, "experiment-500": REPICKLE_TRIALS},
        "migrate_tree",
    ),
]
