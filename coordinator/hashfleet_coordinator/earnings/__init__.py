"""What mining earns, and the decisions that follow from it.

`rewards`, `feed` and `market` give work its value. `estimates` applies that value to the present, and
`hour_valuation` to the past, by the `samples` that `ledger` stores. `valuation` keeps all of that up to date.
`figures` and `choosing` decide what each card mines, and `controller` runs them.
"""
