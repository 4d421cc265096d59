"""Studies, which are made of several runs: experiments, bisections, and reruns of a doubtful night."""
