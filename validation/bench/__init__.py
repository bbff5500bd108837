"""Each public call timed beside its peers, which are what a user would pick instead.

``timing`` runs a race, and ``command`` lists the groups of races, each of which has a file of its own. Our side
includes the checks of the input, and building the ``Game`` unless the group says otherwise.
"""
