"""What a person does with a project or a model: one module for each verb."""
