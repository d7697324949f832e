"""Bayesian optimization with Gaussian processes, for the guided strategy.

    proposer      combines the modules below into local and global proposals
    search_models  has the surrogates of a search, and refits them
    training_set  selects the results that the models are fitted to, with `outliers`
    features      encodes points as the inputs of a Gaussian process
    model_list    has a surrogate for each objective and each outcome constraint
    surrogate     fits one outcome, with `kernel`, `ard`, `priors` and `outcome_transform`
    posterior     predicts one outcome, exactly or with inducing points
    transfer_prior  has what earlier tasks predict, which `regression` interpolates
    acquisition   has the terms of the acquisition function; `hypervolume` has EHVI
    optimizer     maximizes the acquisition function

Equation numbers refer to Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006).
The package needs scipy, so it is imported on first use.
"""
