"""The JSON Schema of matrix.yaml, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from jaxwatch_core.matrix.model import MatrixFile


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # Defaults are in the descriptions: an editor would offer the parsed forms as text to insert.
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        section: JsonSchemaValue = super().model_schema(schema) | {"patternProperties": {"^x-": {}}}
        if schema["cls"].shorthand:
            section["type"] = ["object", "string"]
        elif not section.get("required"):
            section["type"] = ["object", "null"]
        return section


def json_schema() -> dict[str, Any]:
    """Returns the schema that `jaxwatch schema` prints."""
    return {"$schema": _ForEditors.schema_dialect} | MatrixFile.model_json_schema(schema_generator=_ForEditors)
