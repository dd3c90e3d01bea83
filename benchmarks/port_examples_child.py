"""Runs scripts under this interpreter's Ray, each in a fork: `python CHILD JOBS.json`.

There is no cluster. Each algorithm trains in the script's own process for one tiny iteration, and
so does the first trial of a Tune run, whose `stop` and `metric` keys must be in its result.
"""

import argparse
import gc
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from unittest.mock import MagicMock

SECONDS = 60
ARGUMENTS = {"stop_iters": 1, "pre_training_iters": 1, "train_iterations": 1, "num_iters": 1}
ARGUMENTS |= {"num_episodes_during_inference": 1, "num_episodes_human_play": 0, "num_gpus": 0}
ARGUMENTS |= {"framework": "torch", "stop_timesteps": 1}
AT_MOST = {
    0: "num_rollout_workers num_env_runners evaluation_num_workers evaluation_num_env_runners "
    "num_learners num_learner_workers num_gpus num_gpus_per_learner min_time_s_per_iteration "
    "min_sample_timesteps_per_iteration num_steps_sampled_before_learning_starts "
    "evaluation_parallel_to_training",
    1: "num_sgd_iter num_epochs num_envs_per_worker num_envs_per_env_runner evaluation_duration",
    64: "sgd_minibatch_size minibatch_size mini_batch_size_per_learner",
    128: "train_batch_size train_batch_size_per_learner _train_batch_size_per_learner "
    "rollout_fragment_length",
}


def shrink(config):
    settings = vars(config)
    if settings.get("evaluation_duration") == "auto":
        settings["evaluation_duration"] = 1
    for most, keys in AT_MOST.items():
        for key in keys.split():
            if isinstance(settings.get(key), (int, float)) and settings[key] > most:
                settings[key] = most
    if type(config).__name__ == "PPOConfig":
        settings["rollout_fragment_length"] = "auto"


class Trial:
    """Stands for the ResultGrid or ExperimentAnalysis of a run, and for its one trial."""

    def __init__(self, trainable, config, keys):
        from ray import air, train, tune
        from ray.tune.registry import get_trainable_cls
        from ray.tune.search.variant_generator import generate_variants
        from ray.tune.utils import flatten_dict

        config = config if isinstance(config, dict) else config.to_dict()
        self.config = next(generate_variants({"config": config}))[1]["config"]
        cls = get_trainable_cls(trainable) if isinstance(trainable, str) else trainable
        if not isinstance(cls, type):
            raise NotImplementedError("a function as a trial needs a cluster")
        algorithm = cls(config=self.config)
        self.metrics = self.last_result = algorithm.train()
        self._flat = flatten_dict(self.metrics)
        for key in keys:
            self._require(key)
        saved = algorithm.save(tempfile.mkdtemp())
        owner = next(each for each in (tune, train, air) if hasattr(each, "Checkpoint"))
        folder = saved if isinstance(saved, str) else saved.checkpoint.path
        self.checkpoint, self.path = owner.Checkpoint.from_directory(folder), folder
        self.errors, self.num_errors, self.error, self.trials = [], 0, None, [self]

    def _require(self, key):
        # So short an iteration may end no episode, and then reports no return.
        is_pending = key.rpartition("/")[0].endswith("env_runners") and "episode_return" in key
        # The examples' own helper names this by default, though the old API stack lacks it.
        is_rays = key == "env_runners/num_env_steps_sampled_lifetime"
        if key not in self._flat and not is_pending and not is_rays:
            raise KeyError(f"Tune is told to watch {key}, which is not among the results")

    def get_best_result(self, metric=None, *args, **options):
        if metric:
            self._require(metric)
        return self

    def get_dataframe(self, *args, **options):
        return sys.modules["pandas"].DataFrame([self._flat])

    metrics_dataframe = property(get_dataframe)

    def __getitem__(self, index):
        return [self][index]


def prepare():
    runpy.run_path(sys.argv[2])["disable_cluster"]()
    import ray
    import ray.rllib.algorithms.ppo
    import ray.rllib.utils.test_utils
    import torch
    from ray import tune
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    validate, parse, make = AlgorithmConfig.validate, argparse.ArgumentParser.parse_args, tune.Tuner

    def parse_args(parser, *args):
        parsed = parse(parser, *args)
        vars(parsed).update({key: ARGUMENTS[key] for key in ARGUMENTS if key in parsed})
        return parsed

    def run(trainable, *, config, stop=None, metric=None, **options):
        watched = [*(stop if isinstance(stop, dict) else ()), *filter(None, [metric])]
        return Trial(trainable, config, watched)

    def tuner(trainable, **options):
        made = make(trainable, **options)
        stop = getattr(options.get("run_config"), "stop", None)
        metric = getattr(options.get("tune_config"), "metric", None)
        made.fit = lambda: run(trainable, config=options["param_space"], stop=stop, metric=metric)
        return made

    AlgorithmConfig.validate = lambda config: (shrink(config), validate(config))[1]
    argparse.ArgumentParser.parse_args = parse_args
    tune.run, tune.Tuner = run, tuner
    ray.init = ray.shutdown = lambda *args, **options: None
    ray.cluster_resources = dict
    if ray.__version__ == "2.5.1":
        # Its registry imports every algorithm, one of which needs this to be imported at all.
        sys.modules["tensorflow_probability"] = MagicMock()
        ray.rllib._register_all()
        del sys.modules["tensorflow_probability"]
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # The first one imports much of torch.
    gc.freeze()


def outcome(script, arguments):
    sys.argv = [script, *arguments]
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("it ran out of time"))
    signal.alarm(SECONDS)
    try:
        runpy.run_path(script, run_name="__main__")
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            traceback.print_exc()
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == script]
            return {"error": f"{type(error).__name__}: {error}"[:300], "lines": lines}
    return {"error": None}


def main():
    jobs = json.loads(Path(sys.argv[1]).read_text())
    prepare()
    for script, arguments, answer in jobs:
        if child := os.fork():
            os.waitpid(child, 0)
            if not Path(answer).exists():
                Path(answer).write_text(json.dumps({"error": "it crashed", "lines": []}))
            continue
        log = os.open(f"{answer}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1), os.dup2(log, 2)
        os.chdir(tempfile.mkdtemp())
        Path(answer).write_text(json.dumps(outcome(script, arguments)))
        os._exit(0)


if __name__ == "__main__":
    main()
