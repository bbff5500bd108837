"""The midpoint step for two neural networks, which ``Midpoint.for_networks`` makes.

It is Δ = −η(M + hJ)⁻¹F again, with an M and a J that cost little more than the gradient does. ``midpoint`` is the
place to start.

- ``layers`` says where each layer's weights lie in x;
- ``curvature`` finds the directions in which a layer is stiff, and ``rotation`` turns the layer to face them;
- ``metric`` makes M of those and of Adam's scaling;
- ``coupling`` accounts for J, the players' effect on each other;
- ``control`` chooses η.
"""
