"""How a request carries an environment file."""

from typing import Annotated

from pydantic import BeforeValidator

from jaxwatch_core.environment_files.read import read_environment_file
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.environment_file import EnvironmentFile, FileName


class FileText(Model):
    """An environment file as it was saved or pasted. Its name is only for reports."""

    name: FileName = "the file"
    text: str


def _read_if_text(file: object) -> object:
    if isinstance(file, dict) and "packages" not in file:
        given = FileText.model_validate(file)
        return read_environment_file(given.name, given.text)
    return file


# A request is stored, and a file's text may hold passwords. So the text is read at once, and only the result is kept.
EndFile = Annotated[EnvironmentFile, BeforeValidator(_read_if_text, json_schema_input_type=FileText | EnvironmentFile)]
