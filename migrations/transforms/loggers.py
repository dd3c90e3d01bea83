"""What a script is given for the loggers that Ray 2.55 removed."""

from __future__ import annotations

from rlckpt.rules.source import SupplyClass

WITH_LOGGER = """\
def with_logger(algo, logger_creator):
    # An Algorithm no longer takes a logger, nor writes logs itself.
    if logger_creator:
        logger = logger_creator(algo.config)
        log_result, cleanup = algo.log_result, algo.cleanup
        algo.log_result = lambda result: (log_result(result), logger.on_result(result))
        algo.cleanup = lambda: (cleanup(), logger.close())
        algo._logdir = logger.logdir
    return algo
"""

_SILENT = """\
class {name}:
    # Ray no longer has it.
    def __init__(self, config, logdir, trial=None):
        self.config, self.logdir, self.trial = config, logdir, trial
        self._init()

    def _init(self, *args):
        pass

    on_result = update_config = flush = close = _init
"""

_WRITING = """\
class {name}:
    # Ray no longer has it. Tune's callbacks write the same files, with this for their trial.
    checkpoint = evaluated_params = None

    def __init__(self, config, logdir, trial=None, loggers=None):
        from ray.tune import logger

        self.config, self.logdir, self.local_path = config, logdir, logdir
        self.loggers = [each(config, logdir, trial) for each in loggers or ()]
        kinds = {kinds} if loggers is None else []
        self.callbacks = [getattr(logger, kind + "LoggerCallback")() for kind in kinds]

    def on_result(self, result):
        for each in self.callbacks:
            each.log_trial_result(0, self, result)
        for each in self.loggers:
            each.on_result(result)

    def close(self):
        for each in self.callbacks:
            each.log_trial_end(self)
        for each in self.loggers:
            each.close()

    def flush(self):
        pass

    init_local_path = flush
"""

_KINDS = {
    "UnifiedLogger": '["Json", "CSV", "TBX"]',
    "JsonLogger": '["Json"]',
    "CSVLogger": '["CSV"]',
    "TBXLogger": '["TBX"]',
}

CLASSES = [
    *(
        SupplyClass("ray.tune.logger", name, _SILENT.format(name=name), as_base=True)
        for name in ("Logger", "NoopLogger")
    ),
    *(
        SupplyClass("ray.tune.logger", name, _WRITING.format(name=name, kinds=kinds))
        for name, kinds in _KINDS.items()
    ),
]
