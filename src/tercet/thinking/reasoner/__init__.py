"""The reasoning model: a sentence encoder, a planner and a decoder that are trained together."""
