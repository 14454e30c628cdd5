"""The baselines for records of a prompt and a response. They share one small transformer, trained from scratch."""
