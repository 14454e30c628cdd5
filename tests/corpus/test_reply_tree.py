from hypothesis import given
from hypothesis import strategies as st

from tercet.corpus.messages import Message
from tercet.corpus.reply_tree import iter_paths, link_messages


@given(st.lists(st.tuples(st.integers(-1, 11), st.booleans()), max_size=12))
def test_paths_match_recursive_traversal(nodes):
    conversation = [
        Message("r", None, "x", id=str(i), parent_id=str(min(parent, i - 1)), is_in_timeline=False)
        for i, (parent, _) in enumerate(nodes)
    ]
    messages, parents = link_messages([conversation], 0)
    is_retained = [nodes[int(message.id)][1] for message in messages]

    def list_paths(node):
        children = [child for child, parent in enumerate(parents) if parent == node and is_retained[child]]
        return [[node, *path] for child in children for path in list_paths(child)] or [[node]]

    roots = [
        node for node, parent in enumerate(parents) if is_retained[node] and (parent < 0 or not is_retained[parent])
    ]
    expected = [path for root in roots for path in list_paths(root) if len(path) > 1]
    actual = [path for _, path in iter_paths(messages, parents, is_retained, 50) if len(path) > 1]
    assert sorted(actual) == sorted(expected)
