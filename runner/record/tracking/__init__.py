"""`track`: copying a run's settings and curves from its folder to TensorBoard or MLflow."""
