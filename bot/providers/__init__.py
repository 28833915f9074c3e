"""Model providers: one module for each vendor's wire format, over one shared HTTP provider.

`catalog` turns a model's name into a provider. `http_provider` repairs the `history`, has a `wire`
format build the request, and sends it with `http`. After one of the `errors` it retries, or tries
one of the `fallbacks`. `fake` is the provider that needs no network.
"""
