"""The Decred vectors, by group."""

from tests.support.requirements import load_vectors


def decred(name):
    (group,) = [group for group in load_vectors("decred")["groups"] if group["name"] == name]
    return group.get("cases") or group["messages"]


def by_case(name, field):
    return {each["case"]: each[field] for each in decred(name)}
