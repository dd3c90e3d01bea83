"""What the owner of an experiment in fixtures/experiments would have ported by hand."""


def stop(trial, result):
    mean = result["env_runners"]["episode_return_mean"]
    return result["training_iteration"] >= 2 or mean > 1000
