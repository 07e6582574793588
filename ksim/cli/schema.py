"""`ksim schema`."""

from ksim.cli.terminal import say_json


def schema() -> None:
    """Print the JSON Schema of Scenario, for editors."""
    from pydantic.json_schema import GenerateJsonSchema, NoDefault

    from ksim.api.scenario.spec import ScenarioSpec

    class WithoutDefaults(GenerateJsonSchema):
        """The models hold their defaults parsed, which is not how they are written."""

        def get_default_value(self, schema: object) -> object:
            return NoDefault

    body = ScenarioSpec.model_json_schema(schema_generator=WithoutDefaults)
    say_json({"$schema": GenerateJsonSchema.schema_dialect, **body, "title": "Scenario"})
