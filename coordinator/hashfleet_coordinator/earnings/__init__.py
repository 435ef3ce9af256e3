"""What mining earns, and the decisions that follow from it.

`rewards`, `feed` and `market` give work its value. `estimates` applies that value to the present, and
`ledger` to the past. `figures` and `choosing` decide what each card mines, and `controller` runs them.
"""
