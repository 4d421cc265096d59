"""Flags that name a file, a folder or the store. They import nothing slow."""

import os

import click

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute
from trinity_ops.shipped import SITE_VARIABLE
from trinity_ops.store.backends import Store, open_store

DEFAULT_HOME = ".trinity-ops"

site_flag = click.option("--site", "site_file", metavar="FILE", help=f"The site file. Default: ${SITE_VARIABLE}.")
home_flag = click.option(
    "--home",
    type=absolute,
    default=DEFAULT_HOME,
    show_default=True,
    metavar="DIR",
    help="Holds the run folders, the store and the logs.",
)
store_flag = click.option("--store", metavar="URL", help="A folder or s3://bucket/prefix. Default: the site file's.")
ray_url_flag = click.option("--ray-url", metavar="URL", help="Use this Ray cluster, with the token in $RAY_AUTH_TOKEN.")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def absolute_if_local(name: str) -> str:
    """Make a local path absolute, as jobs run in another folder. Any other name may be the hub's, and stays."""
    return str(absolute(name)) if absolute(name).exists() else name


def absolute_store(store: str | None) -> str | None:
    return store if store is None or "://" in store else str(absolute(store))


def existing_store(store: str | None, site_file: str | None) -> Store:
    """Open the flag's store, or the site file's, or else the one that `run` and `up` keep here."""
    if not store and (site_file or os.environ.get(SITE_VARIABLE)):
        from trinity_ops.config.site import load_site

        store = load_site(site_file).store
    store = store or f"{DEFAULT_HOME}/store"
    if "://" not in store and not absolute(store).is_dir():
        raise OpsError(f"There is no store at {absolute(store)}. Name one with --store, or in the site file.")
    return open_store(store)
