"""Why a job may not have a size. `standing` has what holds whatever the room, and `growth` lists the rest."""
