"""Runs that train side by side, planned as a command would plan them."""

from gcdbench.authoring.registry import Registry
from gcdbench.data.corpora import open_corpus
from gcdbench.running.companies import companies
from gcdbench.running.job import Job
from gcdbench.running.memory import find_budget


def company_of(problem, backbone, runs):
    """`runs` are pairs of a method, or its name, and its settings."""
    registry, corpus = Registry(), open_corpus("wordnet")
    jobs = [
        Job(
            problem,
            registry.find(m)[0].load() if isinstance(m, str) else m,
            backbone,
            asked,
            corpus,
        )
        for m, asked in runs
    ]
    [company] = companies(jobs, find_budget(problem.compute))
    return company
