"""Reading what users write, YAML files and options, into typed models, with errors that name the mistake."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.base.readers.json_values import MAX_DEPTH, check_text
from trinity_ops.config.problems import describe_problems

# Of one YAML document, with its aliases written out. The shipped benchmark files have about 150 values and 3 KB.
MAX_YAML_BYTES, MAX_YAML_VALUES = 4 * 2**20, 10_000


class Document(BaseModel):
    """Settings in which a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = cls._normalise(given)
        for key, value in given.items():
            if key not in cls.model_fields:
                raise ValueError(unknown_name("key", str(key), cls.model_fields))
            if isinstance(value, bool):  # pydantic would take `true` for 1, and no setting of ours is a switch
                raise ValueError(f"{key} cannot be {str(value).lower()}")
        return given

    @classmethod
    def _normalise(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given


class Form(Document):
    """Options that Airflow's trigger form asks for."""

    aliases: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def _normalise(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Drop the empty fields that the form sends, and resolve aliases. An unknown key stays, to be refused."""
        filled: dict[str, Any] = {}
        for key, typed in given.items():
            name, value = cls.aliases.get(key, key), typed.strip() if isinstance(typed, str) else typed
            if value in (None, "") and name in cls.model_fields:
                continue
            if name in filled and filled[name] != value:
                raise ValueError(f"{name} is given twice, under two names and with different values")
            filled[name] = value
        return filled


_D = TypeVar("_D", bound=Document)


def parse(model: type[_D], given: Any, source: str) -> _D:
    try:
        check_text(given)
        _check_numbers_and_keys(given)
    except ValueError as error:
        raise OpsError(f"In {source}: {error}.") from None
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise OpsError(f"In {source}: {'; '.join(describe_problems(error.errors()))}") from None


def _check_numbers_and_keys(value: Any, depth: int = 0) -> None:
    """Refuse a number that no float holds, and a dotted key that would nest too deeply."""
    if depth > MAX_DEPTH:
        raise ValueError(f"its dotted keys nest over {MAX_DEPTH} levels deep")
    if isinstance(value, int) and value.bit_length() > 1000:
        raise ValueError("it holds a number of over 300 digits")
    if isinstance(value, dict):
        for key, item in value.items():
            _check_numbers_and_keys(key, depth)
            _check_numbers_and_keys(item, depth + 1 + str(key).count("."))
    elif isinstance(value, list):
        for item in value:
            _check_numbers_and_keys(item, depth + 1)


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Refuse a repeated key. PyYAML would let the last one win in silence."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Give a line number to a value that does not fit its type, for which PyYAML raises Python's own errors."""
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, OverflowError):
            problem = f"{node.value!r:.40} is not a valid {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


# A date stays text, as it does for OmegaConf. The other types have no place in settings, which are kept as JSON.
_Loader.yaml_constructors = {
    tag: construct
    for tag, construct in _Loader.yaml_constructors.items()
    if not str(tag).endswith((":binary", ":set", ":omap", ":pairs"))
} | {"tag:yaml.org,2002:timestamp": _Loader.construct_yaml_str}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# PyYAML takes 1e-6 for text. People, and the OmegaConf that Trinity reads with, take it for a number.
for _dialect in (_Loader, _Dumper):
    _dialect.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
    )


def load_yaml(text: str | bytes, source: str) -> Any:
    try:
        if len(text) > MAX_YAML_BYTES:
            raise ValueError(f"it is over {MAX_YAML_BYTES >> 20} MB long")
        check_text(text)
        _check_expansion(text)
        document = yaml.load(text, _Loader)
        check_text(document)  # aliases can nest deeper than the text does
        _check_numbers_and_keys(document)
    except yaml.YAMLError as error:
        raise OpsError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValueError as error:
        raise OpsError(f"Cannot read {source}: {error}.") from None
    return document


def _check_expansion(text: str | bytes) -> None:
    """Measure a document before it is built. Each line of aliases can multiply its size, and libyaml recurses."""
    values = characters = 0
    sizes: dict[str | None, tuple[int, int]] = {}  # of each anchor's values and characters
    unfinished: list[tuple[str | None, int, int]] = []  # each open list's or mapping's anchor, and the counts before it
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in unfinished):
                raise ValueError(f"the alias *{event.anchor} is inside the value that it stands for")
            more_values, more_characters = sizes.get(event.anchor, (0, 0))
            values, characters = values + more_values, characters + more_characters
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1, len(event.value)
            values, characters = values + 1, characters + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = unfinished.pop()
            sizes[anchor] = values - values_before, characters - characters_before
        if len(unfinished) > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} levels deep")
        if values > MAX_YAML_VALUES or characters > MAX_YAML_BYTES:
            limits = f"{MAX_YAML_VALUES:,} values or {MAX_YAML_BYTES >> 20} MB"
            raise ValueError(f"with its aliases written out, it has over {limits}")


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return load_yaml(file.read(MAX_YAML_BYTES + 1), str(path))
    except OSError as error:
        raise OpsError(f"Cannot read {path}: {error.strerror}.") from None


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
