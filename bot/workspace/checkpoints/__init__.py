"""A branch's folders on disk: they are filled, saved, compared and removed."""
