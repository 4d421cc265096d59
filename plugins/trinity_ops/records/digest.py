"""Where the digest's task leaves its text for the DAG run's tab."""

DIGEST_XCOM = "trinity_ops_digest"
