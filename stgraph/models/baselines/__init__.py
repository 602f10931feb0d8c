"""The models that the five papers compare against."""
