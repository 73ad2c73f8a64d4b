"""Charts as Plotly dictionaries, because importing Plotly takes longer than building them."""
