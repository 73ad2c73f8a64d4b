"""The data of each section of `report.html`; the templates define the layout."""
