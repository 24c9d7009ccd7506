"""Room that growth leaves free, by the setting `reserve`."""
