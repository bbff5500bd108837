"""The midpoint optimiser for nonlinear games.

``midpoint`` is the place to start. One step goes through these parts:

- ``evaluator`` calls the user's functions and checks what they return;
- ``metrics`` gives the metric M, and ``jacobian`` the model of the Jacobian and a solver for it;
- ``problem`` holds the equation of the step, and ``rounding`` measures how well the field is known;
- ``controls`` tries a step size and judges it, and ``landing`` says where the step ends;
- ``optimizer``, ``averages`` and ``saved_state`` keep the books, for the baselines too.

``networks`` is a cheaper form of the step, for two neural networks.

Inside, x is always a stack of rows (k, n), one for each problem. A number that belongs to a problem, such as
its step size or a norm, is a NumPy array of shape (k,) on the host.
"""
