"""Operations on a whole store: erase, delete, search for secrets, verify and rebuild."""
