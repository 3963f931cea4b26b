"""Which of OpenCode's sessions are imported together, as one session and its frames."""

from collections import defaultdict
from collections.abc import Iterator, Mapping


def families(parents: Mapping[str, str | None]) -> Iterator[list[str]]:
    """Each session whose parent is absent, followed by its descendants."""
    children = defaultdict(list)
    for session, parent in parents.items():
        children[parent].append(session)
    seen = set()
    # Sessions that are their own ancestors come last, and the first of each loop is its root.
    for root in sorted(parents, key=lambda session: parents[session] in parents):
        if root not in seen:
            family = [root]
            for member in family:
                seen.add(member)
                family += [child for child in children[member] if child not in seen]
            yield family


def family_by_member(parents: Mapping[str, str | None]) -> dict[str, list[str]]:
    return {member: family for family in families(parents) for member in family}
