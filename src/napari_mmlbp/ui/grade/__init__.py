"""The Grade section: classes, tools, the model, the overlay and the inspected tile."""
