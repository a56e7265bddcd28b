"""The shop's API. The customer is the run's user, so no message can name another."""

import os
from typing import Any

import httpx2

from wakeful import InvalidInput, ToolContext, tool


@tool(effect="read", retries=2)
async def my_orders(call: ToolContext) -> Any:
    """This customer's orders, each with its total and how much of that has been refunded."""
    return await ask_shop(call, "GET", "/orders")


# The shop honours an idempotency key, so a call that a crash cuts short is simply made again.
@tool(effect="idempotent", retries=2)
async def refund(call: ToolContext, order: str, amount: float) -> Any:
    """Refund all or part of one of this customer's orders. An order can be refunded only once."""
    key, body = {"Idempotency-Key": call.idempotency_key}, {"order": order, "amount": amount}
    return await ask_shop(call, "POST", "/refunds", headers=key, json=body)


async def ask_shop(call: ToolContext, method: str, path: str, **request: Any) -> Any:
    if call.user is None:
        raise InvalidInput("this run is for no customer")
    url = os.environ.get("SHOP_URL", "http://127.0.0.1:9260")
    async with httpx2.AsyncClient(base_url=url, params={"customer": call.user}) as shop:
        response = await shop.request(method, path, **request)
    if response.status_code in (404, 409):  # A refusal, which no retry would change.
        raise InvalidInput(f"the shop says: {response.text}")
    return response.raise_for_status().json()
