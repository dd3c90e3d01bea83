"""The steps that carry stored code and standard-library objects to the target."""
