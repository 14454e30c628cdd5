"""The models that a planner is compared with. They generate tokens directly, without a plan of concepts."""
