"""What the study's tests share."""

from shift140.study.runs.jobs import plan, registry, run_job, select


def complete(run, *only, seeds=None):
    """Run some experiments in this process, as `experiment.ipynb` does."""
    for job in plan(run.profile, select(run.profile, only, seeds)):
        run_job(run, job)


def missing(run, name, seeds):
    return registry(run.profile)[name].missing(run, seeds)


def settings(run, *only):
    """What would be stored with some experiments' results."""
    experiments = registry(run.profile)
    return {name: experiments[name].stored_settings(run) for name in select(run.profile, only)}
