# Set one of the three. With none, the budget is 150,000 steps.
steps: null
seconds: null  # of training alone
flops: null
