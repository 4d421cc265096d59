"""Create the site's bucket, unless it is there."""

from urllib.parse import urlsplit

from airflow.providers.amazon.aws.hooks.s3 import S3Hook

from trinity_ops.config.site import load_site

site = load_site()
hook, bucket = S3Hook(site.aws_conn_id), urlsplit(site.require("store")).netloc
if not hook.check_for_bucket(bucket):
    hook.create_bucket(bucket)
