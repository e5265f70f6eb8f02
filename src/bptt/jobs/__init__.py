"""A job is data, a `Network` and good defaults. Each is imported only when it is used."""

from bptt.jobs.job import Example, Job, load

__all__ = ["Example", "Job", "load"]
