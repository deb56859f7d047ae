"""The routes under case-sets/ and cases/, with their request and response bodies."""

from typing import Any

from django.db import IntegrityError, transaction
from django.http import Http404, HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from .. import access, case_sets
from ..core.errors import Conflict, Forbidden, InvalidRequest
from ..models import Case, CaseSet
from ..trials.cases import files, records
from . import inputs
from .base import JSONParser, UploadParser, View
from .describing import PAGING, page_of, route
from .outputs import Shape, value

_NAME = OpenApiParameter("name", str, "path")
_NUMBER = OpenApiParameter("id", int, "path")
_EXAMPLE = {"task": "My teapot arrived broken.", "expected": {"category": "damage"}}
_SOURCES = ("cases", "file", "runs", "corrections_of")


class NewCaseSet(inputs.Input):
    name = inputs.Text()
    description = inputs.Text(default="", allow_blank=True)


class CaseChange(inputs.Input):
    task = inputs.Text(required=False, allow_blank=True)
    expected = value(required=False)
    inputs = s.DictField(required=False)


class AddCases(inputs.Input):
    cases = s.ListField(required=False, allow_empty=False, help_text="Objects with task, inputs and expected.")
    file = s.FileField(required=False, help_text="JSON Lines or CSV, in a multipart body.")
    runs = s.ListField(child=s.UUIDField(), required=False, allow_empty=False, max_length=case_sets.MAX_RUNS)
    corrections_of = inputs.Text(required=False, help_text="An agent, whose runs with a correction are added.")
    replace = s.BooleanField(default=False, help_text="With cases or file: first remove those that are not from runs.")


class ExportCases(inputs.Input):
    type = s.ChoiceField(["jsonl", "csv"], default="jsonl")


class CaseSetSummary(Shape):
    name = s.CharField()
    description = s.CharField()
    cases = s.IntegerField(source="size", help_text="Those that you may see.")


class SavedCase(Shape):
    id = s.IntegerField()
    task = s.CharField()
    inputs = s.DictField()
    expected = value()
    run = s.UUIDField(source="source_id", allow_null=True, help_text="The run that it was made from, until pruned.")


class CasesAdded(Shape):
    added = s.IntegerField()
    without_expected = s.IntegerField()
    corrected = s.IntegerField(help_text="Cases in the set that took a new correction.")
    removed = s.IntegerField()
    skipped = s.DictField(child=s.IntegerField(), help_text="How many were left out, by reason.")


class CaseSets(View):
    lookup_field = "name"
    parser_classes = [JSONParser, UploadParser]

    @route("List case sets", {200: page_of(CaseSetSummary)}, *PAGING)
    def list(self, request: Request) -> Response:
        access.require(request.user, *access.view_permissions(CaseSet))
        return self.page(case_sets.counted(request.user), CaseSetSummary, "name")

    @route("Create an empty case set", {201: CaseSetSummary}, body=NewCaseSet, example={"name": "complaints"})
    def create(self, request: Request) -> Response:
        access.require(request.user, case_sets.ADD)
        data = self.body(NewCaseSet)
        case_sets.check_name(data["name"])
        try:
            with transaction.atomic():
                CaseSet.objects.create(**data)
        except IntegrityError:
            raise Conflict(f'There is already a case set "{data["name"]}".') from None
        return Response({**data, "cases": 0}, 201)

    @route("Read a case set", {200: CaseSetSummary}, _NAME)
    def retrieve(self, request: Request, name: str) -> Response:
        return Response(CaseSetSummary(self._set(name)).data)

    @route("Delete a case set with its cases", {204: None}, _NAME, write=True)
    def destroy(self, request: Request, name: str) -> Response:
        access.require(request.user, case_sets.DELETE)
        if not case_sets.can_delete(request.user, case_set := self._set(name)):
            raise Forbidden(f"The set holds cases that you may not see, so this needs the permission {access.SEE_ALL}.")
        case_set.delete()
        return Response(status=204)

    @route("List a set's cases", {200: page_of(SavedCase)}, _NAME, *PAGING)
    @action(detail=True)
    def cases(self, request: Request, name: str) -> Response:
        return self.page(self._cases(name), SavedCase, "id")

    @route("Add cases, all or nothing", {200: CasesAdded}, _NAME, body=AddCases, example={"cases": [_EXAMPLE]})
    @cases.mapping.post
    def add(self, request: Request, name: str) -> Response:
        access.require(request.user, case_sets.ADD, case_sets.CHANGE)
        return Response(CasesAdded(_add(name, self.body(AddCases), request.user)).data)

    @route("Download a set's cases", {(200, "*/*"): OpenApiTypes.BINARY}, _NAME, ExportCases)
    @action(detail=True)
    def export(self, request: Request, name: str) -> HttpResponse:
        return files.download(self._cases(name), f"{name}.{self.query(ExportCases)['type']}")

    def _set(self, name: str) -> CaseSet:
        access.require(self.request.user, *access.view_permissions(CaseSet))
        if "\0" in name:
            raise Http404
        return get_object_or_404(case_sets.counted(self.request.user), name=name)

    def _cases(self, name: str) -> Any:
        return access.visible_cases(self.request.user).filter(case_set=self._set(name))


class Cases(View):
    @route("Read a case", {200: SavedCase}, _NUMBER)
    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(SavedCase(self._case(pk)).data)

    @route("Change a case", {200: SavedCase}, _NUMBER, body=CaseChange, example={"expected": _EXAMPLE["expected"]})
    def partial_update(self, request: Request, pk: str) -> Response:
        case = self._case(pk)
        access.require(request.user, case_sets.CHANGE)
        data = self.body(CaseChange)
        if data.keys() - {"expected"} and not case_sets.can_reword(request.user, case):
            raise Forbidden(
                "This case is someone else's and has an object or a context, "
                f"so changing its task or inputs needs the permission {access.STEER_ALL}."
            )
        vars(case).update(data)
        records.check(case)
        Case.objects.filter(pk=case.pk).update(**data)
        return Response(SavedCase(case).data)

    @route("Delete a case", {204: None}, _NUMBER, write=True)
    def destroy(self, request: Request, pk: str) -> Response:
        case = self._case(pk)
        access.require(request.user, case_sets.CHANGE)
        case.delete()
        return Response(status=204)

    def _case(self, pk: str) -> Case:
        return get_object_or_404(access.visible_cases(self.request.user), pk=pk)


def _add(name: str, data: dict[str, Any], user: Any) -> case_sets.Added:
    if sum(source in data for source in _SOURCES) != 1:
        raise InvalidRequest(f"Give exactly one of: {', '.join(_SOURCES)}.")
    if upload := data.get("file"):
        cases = files.read(upload.read(files.LARGEST_FILE + 1), upload.name)
        return case_sets.add_cases(name, cases, user, replace=data["replace"])
    if "cases" in data:
        cases = [_read(place, record) for place, record in enumerate(data["cases"])]
        return case_sets.add_cases(name, cases, user, replace=data["replace"])
    if data["replace"]:
        raise InvalidRequest("replace goes only with cases or file.")
    if "corrections_of" in data:
        return case_sets.add_corrections(name, data["corrections_of"], user)
    runs = access.visible_runs(user).filter(pk__in=data["runs"])
    if missing := set(data["runs"]) - set(runs.values_list("pk", flat=True)):
        raise InvalidRequest(f"The run {min(missing)} does not exist, or you may not see it.")
    return case_sets.add_runs(name, runs, user)


def _read(place: int, record: Any) -> Case:
    try:
        return records.from_object(record)
    except InvalidRequest as error:
        raise InvalidRequest(f"cases[{place}]: {error}", code="invalid_cases") from None
