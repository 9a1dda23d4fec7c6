draws: 1
eps: data
steps: 20
search_steps: 3
