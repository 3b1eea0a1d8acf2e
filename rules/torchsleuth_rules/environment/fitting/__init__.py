"""Why a rehearsed run would not fit on the card, and what to change."""
