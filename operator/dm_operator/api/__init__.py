"""The resources as pydantic models, and the pure rules over them. crds/ is generated from here."""
