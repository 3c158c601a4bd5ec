"""Tools on limited services, for tests with real workers."""

import os

from toolq import App

app = App(os.environ.get("TOOLQ_TEST_APP", "services"))
erp = app.service("erp", base_url=os.environ.get("ERP_URL"), concurrency=1)


@app.tool(service=erp, poll_interval=0.05)
async def post(path: str):
    """Send a write."""
    return await erp.http.post(path)
