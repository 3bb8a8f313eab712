"""Track what jobs change in a workspace, show it, take it back, and hold it for the owner's review.

`index` finds what changed in a tree, `history` keeps it for each job, `layer` keeps the private copy of a folder under
review, and `writer` changes files. `tracker` joins them for one workspace, and `registry` holds the open trackers.
"""
