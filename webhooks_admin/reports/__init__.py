"""What is read to answer "what happened?" and "why is it waiting?"."""
