"""Applies the patches and undoes them. Other folders call only `ledger` and `dispatch`."""
