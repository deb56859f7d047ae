FROM python:3.13-slim
ENV PYTHONUNBUFFERED=1 AGENTS_DATA_DIR=/data
RUN useradd --create-home agents && install -d -o agents /data
WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY . .
USER agents
EXPOSE 8000
CMD ["uvicorn", "agentsite.asgi:application", "--host", "0.0.0.0", "--port", "8000", "--timeout-graceful-shutdown", "5"]
