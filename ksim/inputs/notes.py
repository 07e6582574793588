from ksim.api.notes import Notes

__all__ = ["Notes"]
