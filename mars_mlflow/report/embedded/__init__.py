"""The data inside `report.html`, from which its scripts redraw figures and list rows."""
