"""What a cycle can do, each as a short function over a plan."""
